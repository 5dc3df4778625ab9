"""The messages of `gpubroker.v1`. `client/python/generate-messages` writes these modules."""
