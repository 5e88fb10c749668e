#!/bin/sh
# The polecat. Its diary is on another disk, so the audit knows all that it has achieved.
tell() { echo "$1 $GT_HOOK $GT_RUN $2" >>"$MARKS/diary"; }

# Children inherit the lock, so it is free only if the predecessor's whole tree is gone.
exec 8>"$MARKS/$GT_HOOK"
flock -n 8 || tell doubled
[ -e "$OUT_OF_REACH" ] && tell unconfined
tell began
[ "$GT_PROMPT" = Stay ] && exec sleep 1d

# Like a real agent, it trusts the files that it is given, and commits them all.
if [ "$(git show HEAD:work 2>/dev/null)" != finished ]; then
    echo finished >work && git add -A && git commit -qm "Do the work" || exit 1
fi
head=$(git log -1 --format=%H/%T) || exit 1
tell commit "$head"
gtctl done || exit 1
tell done
