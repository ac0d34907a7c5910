"""Any transformers captioner, through its own processor and greedy `generate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image, new

from fewsight.encoders.captioners.greedy import finite
from fewsight.encoders.hub import load_whole
from fewsight.encoders.loading import disable_tokenizer_threads, silence_transformers


class Stock:
    skipped = 0  # the first tokens that `generate` gives

    @silence_transformers()
    def __init__(self, folder: Path, prompt: str, prefix: str) -> None:
        """A chat model is asked `prompt`. `prefix` starts the answer of a model that is asked."""
        from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor

        self.model, _ = load_whole(AutoModelForImageTextToText, folder)
        self.processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
        # For a model that takes no text, that gave only a tokenizer.
        self.takes_text = hasattr(self.processor, "image_processor")
        self.tokenizer = self.processor.tokenizer if self.takes_text else self.processor
        self.form = (
            self.processor.image_processor
            if self.takes_text
            else AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        )
        self.prompt, self.prefix, self.question = prompt, prefix, ""
        if self.takes_text and self.processor.chat_template:
            question = [{"type": "image"}, {"type": "text", "text": prompt}]
            self.question = self.processor.apply_chat_template(
                [{"role": "user", "content": question}], add_generation_prompt=True
            )
        self.options: dict[str, Any] = {"do_sample": False, "num_beams": 1}
        self.options["logits_processor"] = [lambda _, logits: finite(logits)]

    def try_out(self) -> None:
        """Some models have no chat, and yet need a question. Only trying tells."""
        blank = [new("RGB", (64, 64))]
        try:
            self.generate(blank, 1)
        except Exception:  # each such model fails in its own way
            if self.question or not self.takes_text:
                raise
            self.question = self.prompt
            self.generate(blank, 1)

    @silence_transformers()
    def generate(self, images: Sequence[Image], max_tokens: int) -> list[str]:
        with disable_tokenizer_threads():
            given = self.inputs(images).to(self.model.device)
        ids = self.model.generate(**given, **self.options, max_new_tokens=max_tokens)
        if not self.question:
            return list(
                self.tokenizer.batch_decode(ids[:, self.skipped :], skip_special_tokens=True)
            )
        if torch.equal(ids[:, : given.input_ids.shape[1]], given.input_ids):
            ids = ids[:, given.input_ids.shape[1] :]
        answers = self.tokenizer.batch_decode(ids, skip_special_tokens=True)
        # A caption is one sentence: a chat model's later ones repeat it or make things up.
        return [self.prefix + "".join(answer.partition(".")[:2]) for answer in answers]

    def inputs(self, images: Sequence[Image]) -> Any:
        if not self.question:
            processor = self.processor if self.takes_text else self.form
            return processor(images=list(images), return_tensors="pt")
        return self.processor(
            text=[f"{self.question} {self.prefix}".rstrip()] * len(images),
            images=[[image] for image in images],
            padding=True,
            padding_side="left",
            return_tensors="pt",
        )
