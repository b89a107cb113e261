"""fastembed, a program written for ONNX Runtime, with nothing changed but its imports."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from models import Case

PROGRAM = """
import sys, numpy
from fastembed import TextEmbedding
words = "the quick brown fox jumps over a lazy dog while seven tired engineers compile models".split()
texts = [" ".join((words * 4)[start : start + length]) for start in range(6) for length in (1, 4, 17, 40)]
model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=sys.argv[1], threads=2)
numpy.save(sys.argv[2], [*model.embed(texts, batch_size=5), *model.query_embed("a fox")])
print(*{"kernway", "onnxruntime"} & sys.modules.keys())
"""


class Fastembed(Case):
    def test_it_gives_the_same_embeddings(self):
        folder = self.folder()
        (local := folder / "model").mkdir()
        for name in "onnx/model.onnx", "tokenizer.json", "tokenizer_config.json", "config.json":
            shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), local)
        original = Path(importlib.util.find_spec("fastembed").origin).parent
        for file in shutil.copytree(original, folder / "kernway_side/fastembed").rglob("*.py"):
            file.write_text(re.sub(r"(?m)^(\s*(?:import|from)) onnxruntime\b", r"\1 kernway", file.read_text()))
        results = []
        for engine in "kernway", "onnxruntime":
            path = os.pathsep.join([str(folder / f"{engine}_side"), os.environ["PYTHONPATH"]])
            command = [sys.executable, "-c", PROGRAM, local, folder / "out.npy"]
            imported = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}, text=True)
            self.assertEqual(imported.split(), [engine])
            results.append(np.load(folder / "out.npy"))
        self.assertEqual(results[0].shape, (25, 384))
        np.testing.assert_allclose(*results, atol=1e-5, rtol=0)
