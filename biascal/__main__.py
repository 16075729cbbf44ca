"""`python -m biascal`."""

from biascal.cli import console

if __name__ == "__main__":
    raise SystemExit(console())
