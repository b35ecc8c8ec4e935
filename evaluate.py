"""Rank sources for a target, or merge a sweep. `python evaluate.py --help` lists the settings."""

from otce.cli.evaluate import main

if __name__ == "__main__":
    main()
