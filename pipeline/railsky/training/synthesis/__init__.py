"""Augmentation and composition of training batches, in torch on the training device."""
