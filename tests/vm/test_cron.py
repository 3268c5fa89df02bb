"""Crontabs run by Debian's cron and, once imported, by schedd."""

from tests.vm.service import start

# `record NAME ARGUMENT...` keeps what it was given. As a SHELL it sees the command itself.
RECORD = r"""#!/usr/bin/perl
my @arguments = $ARGV[0] eq "-c" ? ($ARGV[1] =~ /^(\w+)/, $ARGV[1]) : @ARGV;
my $file = "/srv/" . ($ENV{SCHEDD_JOB} ? "schedd" : "cron") . "/$arguments[0]";
my %groups = map { $_ => 1 } split " ", $);
open my $out, ">", "$file.$$";
print $out join "\0", (map { "$_=$ENV{$_}" } keys %ENV), "arguments=" . join("|", @arguments),
    "stdin=" . join("", <STDIN>), "folder=" . readlink("/proc/self/cwd"), "uid=$>",
    "groups=" . join(",", sort keys %groups), "umask=" . umask;
close $out;
rename "$file.$$", "$file.seen";
"""

# Most entries are @reboot: they run once, at once, and cannot pile up on a slow machine.
ALICE = r"""
# The shell's view
@reboot /srv/record plain "a  b" $HOME ~ $(echo 50\%) 'x\\y' "\n" # comment
GREETING = hello  world
SPACED="  both ends  "
NESTED="'twice'"
EMPTY=""
LITERAL=$HOME/bin:~/x # no comment
INNER=a"b"=c
LOGNAME=mallory
FROM_PAM=overridden
MAILTO=""
00-59	*  *	* 0-7	/srv/record input%Dear Käse,%%100\% of \\% and \n
SHELL=/bin/bash
HOME=/srv
PATH=/srv:/usr/bin
@reboot record bash ${BASH_VERSINFO[0]} {a,b}%ends%
"""

SYSTEM = r"""
SHELL=/srv/record
"A NAME"=value
@reboot root escapes \% \\ \\\% \x \
@reboot alice quoted "a%b" c
@reboot alice empty %
@reboot alice doubled \\%%
@reboot root trailing%x\
"""

NO_CRON = "systemctl stop cron; crontab -u alice -r || true; rm -f /etc/cron.d/varied"
NAMES = ["bash", "doubled", "empty", "escapes", "input", "plain", "quoted", "trailing"]


def seen(vm, scheduler):
    vm.until(f"cd /srv/{scheduler}; ls {' '.join(f'{name}.seen' for name in NAMES)}")
    texts = {name: vm.run(f"cat /srv/{scheduler}/{name}.seen").stdout for name in NAMES}
    return {
        name: dict(fact.split("=", 1) for fact in text.split("\0")) for name, text in texts.items()
    }


def test_imported_jobs_get_what_cron_gave_them(vm):
    vm.put("/srv/record", RECORD, mode=0o755)
    vm.run("install -d -m 777 /srv/cron /srv/schedd; cp /etc/environment /srv")
    try:
        vm.run("""printf 'FROM_PAM="a b"\nPATH=/ignored:/usr/bin:/bin\n' >/etc/environment""")
        vm.run("crontab -u alice -", stdin=ALICE)
        vm.put("/etc/cron.d/varied", SYSTEM)
        vm.run("rm -f /run/crond.reboot; systemctl start cron")
        under_cron = seen(vm, "cron")
        vm.run("systemctl stop cron; mkdir /srv/crontabs /srv/cron.d")
        vm.run("mv /var/spool/cron/crontabs/alice /srv/crontabs; mv /etc/cron.d/varied /srv/cron.d")
        vm.run("schedd import-crontab /srv/crontabs /srv/cron.d")
        start(vm)
        under_schedd = seen(vm, "schedd")
    finally:
        vm.run(f"{NO_CRON}; cp /srv/environment /etc")

    assert under_cron["quoted"]["stdin"] == 'b" c\n'
    assert under_cron["escapes"]["FROM_PAM"] == "a b"
    for name, facts in under_schedd.items():
        # The differences that docs/from-cron.md states.
        for added in (
            "USER",
            "PYTHONUNBUFFERED",
            *(key for key in list(facts) if "SCHEDD_" in key),
        ):
            del facts[added]
        assert facts == {"LANG": "C"} | under_cron[name]


def test_a_switch_and_its_undoing_run_each_minute_once(vm):
    """Root switches a system crontab, and alice her own into an instance of her own."""
    note = r"echo $(($(date +\%s) / 60)) ${SCHEDD_JOB:+schedd} >>/srv/"
    own = f'MAILTO=""\n* * * * * {note}own\n'
    system = f'MAILTO=""\n* * * * * root {note}system\n@reboot root {note}boot\n'
    hers = "/usr/local/bin/schedd --home /srv/alice"

    def as_both(option):
        vm.run(
            f"schedd import-crontab /etc/cron.d/varied {option} & root=$!\n"
            f"runuser -u alice -- sh -c 'crontab -l | {hers} import-crontab - {option}'\n"
            "wait $root"
        )

    def await_run_by(pattern):
        for name in ("system", "own"):
            vm.until(f"tail -n 1 /srv/{name} | grep -E '{pattern}'")

    try:
        vm.run("crontab -u alice -", stdin=own)
        vm.put("/etc/cron.d/varied", system)
        vm.run("rm -f /run/crond.reboot; systemctl start cron")
        vm.run("install -d -o alice /srv/alice")
        as_both("")
        start(vm)
        vm.run(f"systemd-run --collect --unit hers --uid alice -p Type=notify {hers} daemon")
        await_run_by("[0-9]$")
        as_both("--switch")
        await_run_by("schedd$")
        as_both("--undo")
        await_run_by("[0-9]$")
        assert vm.run("crontab -u alice -l").stdout == own
        assert vm.run("cat /etc/cron.d/varied").stdout == system
    finally:
        vm.run(f"{NO_CRON}; systemctl stop hers || true")

    assert len(vm.output("cat /srv/boot").splitlines()) == 1
    for name in ("system", "own"):
        minutes = [int(line.split()[0]) for line in vm.output(f"cat /srv/{name}").splitlines()]
        assert minutes == list(range(minutes[0], minutes[0] + len(minutes))), name
