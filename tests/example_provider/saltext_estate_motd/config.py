from saltext_estate.core.config.validation import Model, Text


class MotdConfig(Model):
    files: dict[Text, Text | None]
    """The text of each file, by its path. A file without text is deleted."""
