"""`prefect-ensemble serve`"""

import argparse
import sys


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "studies", nargs="+", metavar="STUDY", help="the study: a YAML or JSON file"
    )
    parser.add_argument(
        "--cron", metavar="EXPR", help="also run on this cron schedule, such as '0 2 * * *'"
    )
    parser.add_argument(
        "--timezone",
        metavar="ZONE",
        help="the schedule's time zone, such as Europe/Oslo (default: UTC)",
    )
    parser.add_argument(
        "--advance", action="store_true", help="move one store forward to each scheduled time"
    )
    parser.add_argument("--by", metavar="PERIOD", help="advance by this period, such as 1d")
    parser.add_argument(
        "--store-block",
        metavar="NAME",
        help="take the location and credentials from this Ensemble Store block",
    )
    parser.add_argument(
        "--cluster-block", metavar="NAME", help="run on the cluster of this Ensemble Cluster block"
    )
    parser.add_argument(
        "--free-text",
        action="append",
        default=[],
        metavar="PARAMETER",
        help="let the form set this text parameter to anything",
    )
    parser.add_argument(
        "--lock",
        action="append",
        default=[],
        metavar="PARAMETER",
        help="leave this parameter off the form",
    )
    parser.add_argument(
        "--export-to", metavar="FOLDER", help="export each run to this folder, or s3:// address"
    )
    parser.add_argument(
        "--export-format",
        default="csv",
        metavar="FORMAT",
        help="the format of those exports: csv, parquet or nc (default: csv)",
    )
    parser.add_argument(
        "--export-url", metavar="URL", help="the web address of that folder, for the report's links"
    )
    parser.add_argument("--limit", type=int, metavar="N", help="the most runs at once")


def execute(arguments: argparse.Namespace) -> int:
    print("Setting up.", file=sys.stderr)
    from prefect_ensemble.flows.serving import serve

    serve(
        *arguments.studies,
        cron=arguments.cron,
        timezone=arguments.timezone,
        limit=arguments.limit,
        advance=arguments.advance,
        by=arguments.by,
        store_block=arguments.store_block,
        cluster_block=arguments.cluster_block,
        free_text=arguments.free_text,
        locked=arguments.lock,
        export_to=arguments.export_to,
        export_format=arguments.export_format,
        export_url=arguments.export_url,
    )
    return 0
