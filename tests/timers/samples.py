# ruff: noqa: E501
"""A service that uses much of systemd's syntax, and what systemd 252 makes of it.

tests/vm/test_timers.py has systemd itself run it.
"""

# Appends its arguments to a file, each in brackets. With `exit N` first, it then ends with N.
RECORD = """#!/bin/sh
{ printf '[%s]' "$@"; echo; } >>"$(dirname "$0")/seen"
[ "$1" != exit ] || exit "$2"
"""

SERVICE = r"""
[Unit]
Description=Sample for %I
ConditionPathExists=!@/absent

[Service]
Type=oneshot
WorkingDirectory=@
UMask=0027
Nice=3
Environment=GONE=1
Environment=
Environment="TWO=two  words" 'QUOTED=--name "a b" c\\ d' OVER=unit STAR=* UNIT=%n
EnvironmentFile=@/variables
EnvironmentFile=-@/absent.env
SuccessExitStatus=3 TEMPFAIL
ExecCondition=@/record condition
ExecStartPre=-@/record exit 1
ExecStart=@/record "a  b" 'c"d' e"f g"h "" \x41\101\u00e4\s\\ "\'" \d >x | \; ";" \
# a comment among continued lines
    last
ExecStart=@/record $TWO ${TWO} x${TWO}y "$TWO" $GONE ${GONE} $STAR $$TWO a$TWO $TWO/x ${A:-b}
ExecStart=@/record $QUOTED ${QUOTED} $FLAGS ${OVER} "it's" ; @/record %i %I %p %j %N %f %t 5%% ${UNIT}
ExecStart=:@/record $TWO ${TWO} $$
ExecStart=@/record exit 75
ExecStart=sh -c '@/record "$$(umask)" "$$(nice)" "$$(basename "$$PWD")"'
ExecStartPost=@/record post
"""
DROP_IN = "[Service]\nNice=5\nExecStartPost=@/record drop-in\n"
VARIABLES = """OVER=file # kept\n; OVER=comment\nFLAGS=-x 'it is' "" $(id) `id` ;\n"""
NAME = r"my-sample@a-b\x2dc"
SEEN = r"""[condition]
[exit][1]
[a  b][c"d][ef gh][][AAä \]['][\d][>x][|][;][;][last]
[two][words][two  words][xtwo  wordsy][two][words][][*][$TWO][a$TWO][${A:-b}]
[--name][a b][c d][--name "a b" c\ d][-x][it is][][$(id)][`id`][;][file # kept][it's]
[a-b\x2dc][a/b-c][my-sample][sample][my-sample@a-b\x2dc][/a/b-c][/run][5%][my-sample@a-b\x2dc.service]
[$TWO][${TWO}][$$]
[exit][75]
[0027][5][sample]
[post]
[drop-in]
"""


def unit_files(folder):
    """By name, for a `folder` that is called "sample" and holds `record` and `variables`."""
    texts = {
        "my-sample@.timer": "[Timer]\nOnCalendar=2099-01-01\n",
        "my-sample@.service": SERVICE,
        "my-.service.d/more.conf": DROP_IN,
    }
    return {name: text.replace("@", str(folder)) for name, text in texts.items()}
