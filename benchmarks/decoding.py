"""Text generation with a key-value cache, on anything that is called as `InferenceSession` is."""

import time

import numpy as np

HEAD_WIDTH = 64  # where a model leaves it symbolic


class Decoding:
    """One text in one runtime. `seconds` and `logits` have an item for each call."""

    def __init__(self, session, past=0):
        """With a `past`, the cache starts as so many random positions."""
        self.session, self.seen, self.seconds, self.logits = session, past, [], []
        self.inputs = {each.name: each.shape for each in session.get_inputs()}
        self.outputs = [each.name for each in session.get_outputs()]
        random, self.cache = np.random.default_rng(0), {}
        for name, shape in self.inputs.items():
            if name.startswith("past_key_values."):
                width = shape[3] if isinstance(shape[3], int) else HEAD_WIDTH
                self.cache[name] = random.standard_normal((1, shape[1], past, width), np.float32)

    def step(self, tokens):
        total = self.seen + len(tokens)
        feed = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(self.seen, total)[None],
        }
        feed = {name: x for name, x in feed.items() if name in self.inputs} | self.cache
        began = time.perf_counter()
        results = self.session.run(None, feed)
        self.seconds.append(time.perf_counter() - began)
        found = dict(zip(self.outputs, results, strict=True))
        self.cache = {k: found[k.replace("past_key_values", "present")] for k in self.cache}
        self.logits.append(found["logits"][0, -1].copy())
        self.seen = total


def divergence(logits, truth):
    """The mean Kullback-Leibler divergence from the float model's predictions, in nats."""
    p, q = (np.array(each, float) for each in (truth, logits))
    p, q = (each - np.logaddexp.reduce(each, 1, keepdims=True) for each in (p, q))
    return float((np.exp(p) * (p - q)).sum(1).mean())
