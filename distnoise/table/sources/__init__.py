"""The kinds of input that users pass: files, frames, matrices and probabilities."""
