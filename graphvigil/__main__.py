"""`python -m graphvigil`."""

from graphvigil.cli import main

if __name__ == "__main__":
    main()
