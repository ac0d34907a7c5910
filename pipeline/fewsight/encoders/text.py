"""Class names and captions to CLIP text embeddings."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import normalize

from fewsight.artifacts import read_json
from fewsight.data.dataset import content_key
from fewsight.encoders.base import Encoder, Loaded
from fewsight.encoders.clip import load_clip
from fewsight.encoders.hub_cache import CLIP_CONFIG
from fewsight.encoders.loading import disable_tokenizer_threads
from fewsight.encoders.precision import autocast, without_int8
from fewsight.encoders.settings import VERSIONS
from fewsight.errors import FewsightError
from fewsight.machine import find_device


class TextEncoder(Encoder):
    task = "text"
    version = VERSIONS["text"]
    batch = 128
    cuda_batch = 1024

    def __init__(
        self,
        model: str,
        *,
        revision: str = "main",
        precision: str = "auto",
        tokens: bool = False,
        param: str = "the text model",
    ) -> None:
        precision = without_int8(precision, find_device())
        super().__init__(model, revision=revision, precision=precision, param=param, tokens=tokens)
        config = self.snapshot.folder / CLIP_CONFIG
        if not config.exists():
            raise FewsightError(f"'{model}' is not an open_clip model. Change {param}.")
        self.architecture = read_json(config)["model_cfg"]
        self.dimensions: int = self.architecture["embed_dim"]
        self.tokens = tokens

    def embed(self, texts: Sequence[str], *, progress: bool = True) -> list[np.ndarray]:
        """Per text, unit rows: the sentence's embedding, then each token's if `tokens` is set."""
        unique = sorted(set(texts), key=lambda text: (len(text), text))  # for less padding
        data = [text.encode() for text in unique]
        chunks = self.rows(
            [content_key(item) for item in data],
            lambda positions: (data[position] for position in positions),
            progress=progress,
        )
        rows = (np.frombuffer(row, np.float32) for chunk in chunks for row in chunk)
        found = dict(zip(unique, rows, strict=True))
        return [found[text].reshape(-1, self.dimensions) for text in texts]

    def embed_names(
        self, names: Sequence[str], templates: Sequence[str], *, progress: bool = True
    ) -> np.ndarray:
        """(classes, dimensions): Eq. 4 of PMCE, averaged over the templates."""
        prompts = [template.replace("{}", name) for name in names for template in templates]
        sentences = np.stack([rows[0] for rows in self.embed(prompts, progress=progress)])
        means = sentences.reshape(len(names), len(templates), -1).mean(1)
        return means / np.linalg.norm(means, axis=1, keepdims=True)

    def load(self) -> Loaded:
        import open_clip

        tower = load_clip(self.snapshot.folder).text
        tokenize = open_clip.get_tokenizer(f"local-dir:{self.snapshot.folder}")
        causal = _ends_at_its_last_word(tower)
        if self.tokens and not causal:
            raise FewsightError("tokens need a text tower like OpenAI's CLIP")
        # Not cast: open_clip would then keep the sums of its layers in half precision too.
        tower.to(self.device)
        tower.output_tokens = self.tokens

        def forward(batch: list[str]) -> list[bytes]:
            with disable_tokenizer_threads():
                ids = tokenize(batch)
            lengths = (ids.argmax(1) + 1).tolist()  # if it is causal: the end has the highest id
            with autocast(self.precision, self.device):
                output = tower((ids[:, : max(lengths)] if causal else ids).to(self.device))
            if not self.tokens:
                return self.as_rows(normalize(output.float().cpu())[:, None])
            sentences, tokens = output[0].float().cpu(), _projected(tower, output[1].float()).cpu()
            # The start token is the same in every text, so the sentence takes its row.
            tokens[:, 0] = sentences
            return self.as_rows(normalize(x[:n]) for x, n in zip(tokens, lengths, strict=True))

        return Loaded(bytes.decode, forward)


def _ends_at_its_last_word(tower: Any) -> bool:
    """Whether nothing that follows a text's end token can change its embedding."""
    causal = getattr(tower, "attn_mask", None) is not None
    return causal and tower.pool_type == "argmax" and tower.cls_emb is None


def _projected(tower: Any, tokens: Tensor) -> Tensor:
    projection = tower.text_projection
    if not isinstance(projection, Tensor):
        raise FewsightError("tokens need a text tower like OpenAI's CLIP")
    return tokens @ projection
