"""An instance that several real users share, and their sessions."""

import json
from contextlib import contextmanager

from schedd.control.client.web_login import ask_for_link
from tests.access.people import OWN, SETTINGS, TEAM_MEMBER, acting_as
from tests.support import need_root, new_home, scratch_folder

# Each is somewhere in what belongs to "payroll", whose operator is nobody here.
PRIVATE = ("salaries-output", "salaries-data", "salaries-result", "salaries-text", "salaries-why")
BOTH = TEAM_MEMBER._replace(groups=[*TEAM_MEMBER.groups, 1])  # an operator who is a reader too


@contextmanager
def team_home():
    need_root()
    with scratch_folder() as scratch, new_home(scratch / "home", is_shared=True) as home:
        home.write_settings(**SETTINGS)
        home.write_job("own", command="echo mine; false", schedule="0 3 * * *", **OWN)
        home.write_job("follower", command="echo follows", depends_on=["upstream"], **OWN)
        home.write_job("upstream", command="echo salaries-output")
        steps = {"a": {"command": "echo mine"}, "b": {"command": "false"}}
        home.write_job("own-steps", steps=steps, **OWN)
        home.write_job("payroll-steps", steps={"a": {"command": "echo salaries-output; false"}})
        home.write_job("payroll-typo", comand="salaries-text")
        home.write_job(
            "payroll",
            command="""s=salaries; echo $s-output; echo '"'$s-result'"' >$SCHEDD_RESULT""",
            description="salaries-text",
            schedule="0 3 * * *",
        )
        home.write_job("payroll-after", command="false", depends_on=["follower"])
        (home.instance.jobs / "sales").mkdir(mode=0o755)
        home.write_job("sales/_defaults")
        for name, keys in (("own", OWN), ("own2", OWN), ("payroll", {})):
            home.write_job(f"sales/{name}", command="true", **keys)
        home.start()
        home.run_of = {job: home.enqueue(job, "salaries-data") for job in ("payroll", "upstream")}
        for job in ("own", "own-steps"):
            home.run_of[job] = home.ask("trigger", job=job)
        home.run_of["payroll-steps"] = home.enqueue("payroll-steps", "salaries-data")
        for run in home.run_of.values():
            home.result(run)
        home.run_of["follower"] = home.wait_for("follower")[0].id
        home.wait_for("payroll-after")
        home.ask("pause", job="payroll", reason="salaries-why")
        yield home


def link_of(home, web, person):
    with acting_as(person):
        return ask_for_link(home.instance, web.port)["path"]


class Visit:
    """A person's session, begun with a link of their own."""

    def __init__(self, home, web, person):
        self._web = web
        self.cookie, self.root, self.csrf = web.log_in(link_of(home, web, person))

    def send(self, path):
        return self._web.send("GET", self.root + path, Cookie=self.cookie)

    def get(self, path, status=200):
        reply = self.send(path)
        assert reply.status == status, reply.text
        return json.loads(reply.text) if path.startswith("/api/") else reply.text

    def submit(self, path, **fields):
        """The page that the form leads to."""
        reply = self._web.form(self.root + path, {"csrf": self.csrf, **fields}, Cookie=self.cookie)
        assert reply.status == 303, reply.text
        return self.send(reply.headers["Location"].removeprefix(self.root)).text
