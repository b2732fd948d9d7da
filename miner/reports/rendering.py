"""Fills a report's template. A report is one page, with no script and nothing to fetch."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from ...schemas.times import iso


def render(template: str, **values: object) -> str:
    templates = Environment(loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined)
    templates.filters["percent"] = lambda share, digits=1: "-" if share is None else f"{share:.{digits}%}"
    templates.filters["count"] = "{:,}".format
    templates.filters["iso"] = iso
    return templates.get_template(template).render(values)
