"""Keep one job for each address in a list: watch_pages.py LIST FOLDER [SCHEDULE]"""

import hashlib
import sys
from pathlib import Path

import schedd


def main(listing, folder, schedule="every minute"):
    jobs, folder = schedd.Client(), Path(folder)
    pages = {name_for(url): url for url in Path(listing).read_text().split()}
    for name, url in pages.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        if not jobs.exists(name):
            jobs.add(
                name,
                description=url,
                schedule=schedule,
                spread="pages",
                command=["curl", "--fail", "-sS", "--output", "page.html", "--url", url],
                workdir=folder / name,
                timeout="30s",
                catch_up="none",
            )
    for old in folder.glob("page-*"):
        if old.name not in pages and jobs.exists(old.name):
            jobs.remove(old.name)


def name_for(url):
    return f"page-{hashlib.sha256(url.encode()).hexdigest()[:12]}"


if __name__ == "__main__":
    main(*sys.argv[1:])
