"""Stands in for `gh api` and for `curl` on GitLab's API, with a pull request's comments in the file $COMMENTS.

Run it as `mock_forge.py gh|curl ARGUMENTS`. It opens no connection, and refuses any call that it does not know.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import parse_qs

STORE = Path(os.environ["COMMENTS"])
BOT = {"user": {"login": "github-actions[bot]"}, "author": {"id": 99}}
GITHUB_LIMIT = 65_536


def write(token, body, number=None):
    """Add a comment, or replace the body of the bot's own."""
    if token != "writable":
        sys.exit("Resource not accessible by integration (HTTP 403)")
    comments = json.loads(STORE.read_text())
    if number is None:
        comments.append({"id": len(comments) + 1, "body": body} | BOT)
    else:
        (comment,) = (comment for comment in comments if comment["id"] == int(number))
        comment["body"] = body
    STORE.write_text(json.dumps(comments))


def pages(size):
    comments = json.loads(STORE.read_text())
    return [comments[start : start + size] for start in range(0, len(comments), size)] + [[]]


def gh(arguments):
    if arguments == ["auth", "setup-git"]:
        return
    parser = argparse.ArgumentParser()
    parser.add_argument("path")
    for option in ("--jq", "--method", "--field"):
        parser.add_argument(option)
    for switch in ("--paginate", "--silent"):
        parser.add_argument(switch, action="store_true")
    assert arguments[0] == "api"
    given = parser.parse_args(arguments[1:])
    if given.method is None:
        assert given.path == "repos/team/models/issues/7/comments"
        for page in pages(30) if given.paginate else pages(30)[:1]:
            subprocess.run(["jq", "-r", given.jq], input=json.dumps(page), text=True, check=True)
        return
    route = {"POST": "7/comments", "PATCH": r"comments/(?P<number>\d+)"}[given.method]
    body = Path(given.field.removeprefix("body=@")).read_text()
    assert len(body) <= GITHUB_LIMIT
    write(os.environ["GH_TOKEN"], body, **re.fullmatch(f"repos/team/models/issues/{route}", given.path).groupdict())


def curl(arguments):
    parser = argparse.ArgumentParser()
    parser.add_argument("url")
    for option in ("--header", "--request", "--data-urlencode"):
        parser.add_argument(option)
    for switch in ("--silent", "--show-error", "--fail"):
        parser.add_argument(switch, action="store_true")
    given = parser.parse_args(arguments)
    path, _, query = given.url.removeprefix("mock:api/").partition("?")
    notes = "projects/5/merge_requests/7/notes"
    if path == "user":
        print(json.dumps(BOT["author"]))
    elif given.request is None:
        assert path == notes
        asked = parse_qs(query)
        print(json.dumps(pages(int(asked["per_page"][0]))[int(asked["page"][0]) - 1]))
    else:
        route = {"POST": "", "PUT": r"/(?P<number>\d+)"}[given.request]
        body = Path(given.data_urlencode.removeprefix("body@")).read_text()
        write(given.header.removeprefix("PRIVATE-TOKEN: "), body, **re.fullmatch(notes + route, path).groupdict())


if __name__ == "__main__":
    {"gh": gh, "curl": curl}[sys.argv[1]](sys.argv[2:])
