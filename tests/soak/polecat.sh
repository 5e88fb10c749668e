#!/bin/sh
# A polecat whose task is "FILE ENDING NUMBER". Files are used again, so the project keeps its size.
read -r file ending _ <<END
$GT_PROMPT
END
echo "$GT_HOOK" >"$file" && git add -A || exit 1
git diff --cached --quiet || git commit -qm "Work on $GT_HOOK" || exit 1
echo "committed $file"
sleep 1
[ "$ending" != done ] || gtctl done
