"""Promises of the template that no emulator checks."""

import json
import re

import pytest

from tests.support.template import ROOT, properties, resources, template

ALARMS = resources("AWS::CloudWatch::Alarm")


def test_only_routes_that_hold_no_data_are_open():
    routes = resources("AWS::ApiGatewayV2::Route").values()
    open_ = {route["RouteKey"] for route in routes if route.get("AuthorizationType") != "CUSTOM"}
    assert open_ == {"GET /health", "GET /openapi.json", "GET /ui", "GET /ui/{proxy+}"}


def test_deleting_the_stack_keeps_the_data():
    for name in ("Table", "Archive", "ArchivePolicy"):
        resource = template()["Resources"][name]
        assert resource["DeletionPolicy"].startswith("Retain")
        assert resource["UpdateReplacePolicy"] == "Retain"


def test_nothing_keeps_a_second_copy_of_what_is_deleted():
    assert "VersioningConfiguration" not in properties("Archive")
    assert "OLD" not in properties("Table")["StreamSpecification"]["StreamViewType"]


@pytest.mark.parametrize("name", ["EraseMapping", "QueueMapping"])
def test_a_message_stays_hidden_while_its_function_may_run_and_both_have_alarms(name):
    function = properties(name)["FunctionName"]["Ref"]
    queue = properties(name)["EventSourceArn"]["Fn::GetAtt"][0]
    assert properties(function)["Timeout"] < properties(queue)["VisibilityTimeout"]

    watched = [(alarm["MetricName"], alarm["Dimensions"][0]["Value"]) for alarm in ALARMS.values()]
    assert ("Errors", {"Ref": function}) in watched
    assert ("ApproximateAgeOfOldestMessage", {"Fn::GetAtt": [queue, "QueueName"]}) in watched


def test_the_manual_names_every_parameter_and_output():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "deploy.md").read_text()))
    assert {*template()["Parameters"], *template()["Outputs"]} <= named


def test_the_runbook_has_a_section_for_each_alarm_that_opens_with_its_description():
    runbook = (ROOT / "docs" / "runbook.md").read_text()
    sections = dict(re.findall(r"^### (\w+Alarm)\n\n(.*?\.)\s", runbook, re.MULTILINE))
    assert sections == {name: alarm["AlarmDescription"] for name, alarm in ALARMS.items()}


def test_the_dashboard_shows_every_alarm_and_every_metric_of_the_manual():
    widgets = json.loads(properties("Dashboard")["DashboardBody"]["Fn::Sub"])["widgets"]
    shown = [row for widget in widgets for row in widget["properties"].get("metrics", [])]
    manual = (ROOT / "docs" / "observability.md").read_text()

    assert set(widgets[0]["properties"]["alarms"]) == {f"${{{name}.Arn}}" for name in ALARMS}
    ours = {row[1] for row in shown if row[0] == "threadkeep"}
    assert ours == set(re.findall(r"^\| `([A-Z]\w+)` \|", manual, re.MULTILINE))
