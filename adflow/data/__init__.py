"""Files that ship with adflow. Each folder holds its own licence."""

from pathlib import Path

DATA_DIR = Path(__file__).parent
