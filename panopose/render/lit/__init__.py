"""A ray tracer with soft, indirect light, whose pictures are near enough to photographs to train on."""
