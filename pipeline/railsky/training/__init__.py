"""Data sets, augmentation, fitting and evaluation. A survey never imports it."""
