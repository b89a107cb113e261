"""Embeds sentences over HTTP. In this folder:

serve run embed_service:app
curl localhost:8000 --data '{"text": ["A cat sat on the mat."]}'
"""

import kernway.ray
from embedding import MODEL, Tokenize, pool

app = kernway.ray.deployment(MODEL, preprocess=Tokenize(), postprocess=pool)
