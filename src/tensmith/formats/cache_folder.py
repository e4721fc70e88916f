"""Where files are kept for later processes."""

import os
import sys
from pathlib import Path


def cache_folder() -> Path:
    """Tensmith's part of the user's cache directory. It may not exist yet."""
    if base := os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA"):
        return Path(base, "tensmith")
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.path.expanduser(default), "tensmith")
