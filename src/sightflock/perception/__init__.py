"""From images to tracks."""
