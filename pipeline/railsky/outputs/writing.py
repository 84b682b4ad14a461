"""Writing of survey.gpkg and report.html, which replace earlier files only after both are complete."""

from collections.abc import Iterable

from railsky.outputs.files import REPORT, write_output_file
from railsky.outputs.geopackage.checksums import back_up_if_edited, delete_journals
from railsky.outputs.geopackage.io import GEOPACKAGE, write_geopackage
from railsky.outputs.report.page import ReportLayout, render_report
from railsky.outputs.result import Evidence, Survey


def write_outputs(survey: Survey, layout: ReportLayout, evidence: Iterable[Evidence]) -> list[str]:
    """Write both files to the directory of `survey` (cast to the schema), and return messages for the user.

    `layout` and `evidence` are as for `render_report`.
    """
    geopackage_path = survey.directory / GEOPACKAGE
    page = render_report(survey, layout, evidence)
    with write_output_file(survey.directory / REPORT) as new_report_path:
        new_report_path.write_text(page, encoding="utf-8")
        # The GeoPackage is replaced first, because another program may hold a lock on it.
        with write_output_file(geopackage_path) as new_geopackage_path:
            write_geopackage(survey, new_geopackage_path)
            backup_message = back_up_if_edited(geopackage_path)
            delete_journals(geopackage_path)
    return [backup_message] if backup_message else []
