"""Where things are. scripts/setup.sh sets the environment."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
H5MOUNT = os.environ.get("H5MOUNT", str(TARGET / "release" / "h5mount"))
MIB = 1 << 20
