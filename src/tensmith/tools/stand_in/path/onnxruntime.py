"""Whoever imports this file gets `tensmith.ort` in its place."""

import sys

import tensmith.ort

del sys.modules[__name__]
tensmith.ort.install()
