"""Embeds each line of a text file with Ray Data, and writes Parquet: embed_lines.py LINES.txt FOLDER"""

import os
import sys

import kernway.ray
import ray
from embedding import MODEL, Tokenize, pool

ray.init(runtime_env={"py_modules": [os.path.join(os.path.dirname(os.path.abspath(__file__)), "embedding.py")]})
lines = ray.data.read_text(os.path.abspath(sys.argv[1]))
kernway.ray.predict(lines, MODEL, preprocess=Tokenize(), postprocess=pool).write_parquet(os.path.abspath(sys.argv[2]))
