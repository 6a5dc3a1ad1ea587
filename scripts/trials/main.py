"""Tries FTL on scratch copies of public projects. Exits 1 if a trial falls short."""

import argparse
import sys
from pathlib import Path

import agent
import files
import history


def arguments() -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("ftl", type=Path, help="the program to try")
    common.add_argument("folder", type=Path, help="holds a git checkout of each project, named OWNER+NAME")
    common.add_argument("--only", action="append", metavar="TEXT", help="take the projects whose name contains this")

    parser = argparse.ArgumentParser(prog="scripts/projects", description=__doc__)
    trials = parser.add_subparsers(dest="trial", required=True)
    trial = trials.add_parser("files", parents=[common], help=files.__doc__)
    trial.add_argument("--verbose", action="store_true", help="also list the differences that are labelled as secrets")
    trial = trials.add_parser("history", parents=[common], help=history.__doc__)
    trial.add_argument("--commits", type=int, default=100, help="how many of each project's latest commits to check")
    trial = trials.add_parser("agent", parents=[common], help=agent.__doc__)
    trial.add_argument("--plans", type=Path, required=True, help="a TOML file that says how to test each project")
    trial.add_argument("--claude", type=Path, required=True, help="Claude Code's program")
    return parser.parse_args()


def main() -> None:
    options = arguments()
    ftl = options.ftl.resolve()
    if not ftl.is_file():
        sys.exit(f"{ftl} is not a file: name a built ftl")
    checkouts = sorted(git.parent for git in options.folder.resolve().glob("*/.git"))
    if options.only:
        checkouts = [path for path in checkouts if any(text in path.name for text in options.only)]
    if not checkouts:
        sys.exit(f"{options.folder} holds no matching git checkout")

    if options.trial == "files":
        passed = files.run(ftl, checkouts, options.verbose)
    elif options.trial == "history":
        passed = history.run(ftl, checkouts, options.commits)
    else:
        passed = agent.run(ftl, checkouts, options.plans, options.claude.resolve())
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
