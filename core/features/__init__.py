"""From users' features to what a model reads. All of it is fitted on training rows alone."""
