"""Text generation with the models of transformers.

model = tensmith.llm.load("HuggingFaceTB/SmolLM2-135M-Instruct")
for text in model.generate([{"role": "user", "content": "Why is the sky blue?"}]):
    print(text, end="")
"""

from tensmith.llm.answers import Generation
from tensmith.llm.loading import compile, load
from tensmith.llm.model import LanguageModel
from tensmith.llm.prompts import PromptTooLong

__all__ = ["Generation", "LanguageModel", "PromptTooLong", "compile", "load"]
