"""The HTML report's templates and style sheet."""
