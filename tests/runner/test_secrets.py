"""A secret reaches no log or record, and a key reaches no other job."""

import base64
import errno
import json
import os
import random

import pytest

from schedd.runner.keyrings import Keyrings
from schedd.runner.masking import Secrets
from schedd.system import keyring
from tests.support import need, need_root

SECRETS = ["zq\\back", "zq'one\"two", "zq'one", "zqé\u2028😀", "zq\nshort", "zq\t" + "long\\" * 99]
SOURCE = """
    import json, os
    def main(run):
        secret = os.environ["SECRET"]
        forms = [repr(secret), ascii(secret), repr(secret.encode()), json.dumps(secret),
                 json.dumps(secret, ensure_ascii=False), repr([repr(secret)]), repr(secret + '"')]
        print(*forms)
        run.progress({secret})
        if run.data == 1: raise KeyError(secret)
        if run.data == 2: raise OSError(secret)
        if run.data == 3: raise SystemExit([secret])
        return {"nan": float("nan"), (secret,): {secret}, "bytes": secret.encode(), "all": forms}
"""


@pytest.mark.parametrize("secret", SECRETS, ids=range(len(SECRETS)))
def test_every_spelling_is_masked(runner, call, secret):
    keys = {"env": {"SECRET": secret}, "masks": [secret], "tail": 9999}
    ended = [call(SOURCE, data=str(how), **keys) for how in range(4)]
    assert [end.outcome for end in ended] == ["succeeded", "failed", "failed", "failed"]
    everything = repr(ended) + (runner.path / "logs/job.log").read_text()
    assert "zq" not in everything and "long" not in everything
    assert "***" in ended[0].result and "***" in ended[0].progress and "***" in ended[1].reason


@pytest.mark.parametrize("seed", range(20))
def test_many_and_long_secrets_are_masked_however_they_arrive(seed):
    dice = random.Random(seed)
    values = ["".join(dice.choices("ab", k=dice.choice([9, 20, 128, 129, 700]))) for _ in range(70)]
    values = ["cd", *values[: dice.choice([3, 70])]]
    data = " ".join(dice.choices(values, k=30)).encode()
    secrets, shown, held = Secrets(values), b"", b""
    assert secrets.hide(data) == b" ".join([b"***"] * 30)
    while data:
        size = dice.choice([1, 7, 100, 1000])
        passed, held = secrets.split(held + data[:size])
        shown, data = shown + passed, data[size:]
        assert len(held) < 400
    assert (shown + secrets.hide(held)).replace(b"*", b"") == b" " * 29


def runner_cpu(runner):
    with open(f"/proc/{runner.pid}/stat") as file:
        return sum(map(int, file.read().split()[13:15])) / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize("kind", ["many", "long"])
def test_other_jobs_run_while_a_flood_is_masked(runner, kind):
    lines = [base64.b64encode(random.Random(n).randbytes(9)).decode() for n in range(9000)]
    secret = "\n".join(lines) if kind == "many" else "y\n" * 60_000 + "x"
    flood = runner.launch(job="flood", script="yes", masks=[secret])
    runner.start(flood)
    before = runner_cpu(runner)
    for _ in range(10):
        assert runner.run(script="true").outcome == "succeeded"
    assert flood not in runner.results
    assert runner_cpu(runner) - before < 2  # work done, which the machine's load does not change


def test_costly_output_is_read_to_its_end_after_the_process_has_gone(runner):
    masks = ["a" * length for length in range(8, 24)]
    ended = runner.run(
        script="head -c 60000 /dev/zero | tr '\\0' a; echo ' end'; exit 3", masks=masks
    )
    assert (ended.exit_code, runner.output(ended.run).lstrip("*")) == (3, " end\n")


KEYS = f"""
import ctypes, os
libc = ctypes.CDLL(None)
def keyctl(*arguments): return libc.syscall({keyring.KEYCTL}, *arguments)
def main(run):
    session = ctypes.c_long(-3)
    is_found = keyctl(10, session, b"user", b"schedd-test", None) > 0
    add_key = {keyring.KEYCTL} - 2
    key = libc.syscall(add_key, b"user", b"schedd-test", b"x", ctypes.c_size_t(1), session)
    return [is_found, key > 0, keyctl(0, session, 0)]
if __name__ == "__main__": print(*main(None))
"""


@pytest.fixture
def in_a_session():
    """As under systemd, which gives a service one keyring."""
    try:
        keyring._keyctl(1)
    except OSError:
        need(False, "a kernel that allows keyctl")


def test_each_process_has_a_keyring_of_its_own(in_a_session, runner):
    need_root()
    runner.path.chmod(0o755)
    (runner.path / "app.py").write_text(KEYS)
    python, nobody = "/usr/bin/python3", {"credentials": [65534, 65534, []]}
    seen = []
    for user in ({}, nobody, {}):
        for keys in ({"script": f"{python} app.py"}, {"argv": [python, "app.py"]}):
            seen.append(runner.output(runner.run(**keys, **user).run).split())
        for keys in ({}, {"warm": str(len(seen))}):
            ended = runner.run(entrypoint="app:main", python=python, **keys, **user)
            seen.append([*map(str, json.loads(ended.result))])
    assert {(found, added) for found, added, _ in seen} == {("False", "True")}
    assert len({serial for _, _, serial in seen}) == len(seen)


def test_one_user_can_have_more_processes_than_keys(in_a_session, runner):
    need_root()
    keys = {"script": "exec sleep 99", "credentials": [65534, 65534, []], "workdir": "/"}
    for run in [runner.launch(**keys) for _ in range(220)]:
        runner.start(run)
    runner.path.chmod(0o755)
    (runner.path / "app.py").write_text(KEYS)
    ended = runner.run(argv=["/usr/bin/python3", "app.py"], credentials=keys["credentials"])
    assert runner.output(ended.run).startswith("False True") and len(runner.results) == 1


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.EPERM, errno.EDQUOT])
def test_without_a_new_keyring_only_a_leak_stops_a_start(monkeypatch, code):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(keyring, "_keyctl", refuse)
    keyrings, other = Keyrings(), {"credentials": (os.geteuid() + 1, 0, [])}
    keyrings.prepare({}, 0)
    if code == errno.EDQUOT:
        with pytest.raises(OSError, match="no keyring can be made"):
            keyrings.prepare(other, 0)
    else:
        keyrings.prepare(other, 0)
