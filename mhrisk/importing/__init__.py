"""Adds device exports, FHIR resources and MEDS data sets to a study. docs/importing.md describes it."""

from mhrisk.importing.command import import_files

__all__ = ["import_files"]
