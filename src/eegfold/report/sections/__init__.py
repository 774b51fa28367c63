"""The sections of the report. Each module defines ``TITLE`` and ``build_section(results)``."""
