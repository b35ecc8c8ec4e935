"""Predict new images with a saved model. `python predict.py --help` lists the settings."""

from otce.cli.predict import main

if __name__ == "__main__":
    main()
