"""Finetune with or without OTCE. `python finetune.py --help` lists the settings."""

from otce.cli.finetune import main

if __name__ == "__main__":
    main()
