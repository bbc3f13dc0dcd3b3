"""Generation, augmentation and batching of training samples."""
