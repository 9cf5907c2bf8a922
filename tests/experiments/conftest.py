import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "experiments"))  # its scripts import each other by their bare names
