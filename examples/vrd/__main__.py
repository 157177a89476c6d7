import sys

try:
    from .cli import main
except ModuleNotFoundError as error:
    if error.name not in ("matplotlib", "pydantic", "scipy"):
        raise
    sys.exit(f"error: this example needs {error.name}. In a clone of fol, run: pip install '.[vrd]'")

if __name__ == "__main__":
    sys.exit(main())
