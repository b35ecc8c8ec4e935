"""Run a transferability study. `python train.py --help` lists the settings."""

from otce.cli.train import main

if __name__ == "__main__":
    main()
