#!/bin/sh
# Tests that always pass, and note which files they saw, and whether as part of a landing.
[ -e "$OUT_OF_REACH" ] && echo "unconfined verify $GT_RUN" >>"$MARKS/diary"
echo "tested ${PWD##*/} $GT_RUN $(tail -v -n +1 -- * | cksum | tr ' ' -)" >>"$MARKS/diary"
