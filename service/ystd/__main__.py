"""The entry point for `python -m ystd`."""

from ystd.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
