"""Text generation: its speed beside other engines, and its quality."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime-genai reads this as it loads.
