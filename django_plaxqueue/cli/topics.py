"""plaxqueue topic ..."""

from argparse import Namespace

from django_plaxqueue.cli.console import Console, as_dict, counted
from django_plaxqueue.cli.parsing import PRIMITIVE, QUEUE, Commands, argument, primitive_of
from django_plaxqueue.cli.sending import BODY_HELP, job_options, option_flags
from django_plaxqueue.values import bodies
from django_plaxqueue.values.messages import PUBLISH_OPTIONS

commands = Commands("topic", "Subscribe queues to topics, and publish.")

TOPIC = argument("topic", help="the topic's name")


@commands.add("subscribe", TOPIC, *QUEUE)
def subscribe(console: Console, options: Namespace) -> None:
    """Have a queue get a copy of what is published to a topic."""
    changed = primitive_of(options).topics.subscribe(options.topic, options.queue)
    console.result({"changed": changed}, "Subscribed." if changed else "It was subscribed already.")


@commands.add("unsubscribe", TOPIC, *QUEUE)
def unsubscribe(console: Console, options: Namespace) -> None:
    """End a subscription."""
    changed = primitive_of(options).topics.unsubscribe(options.topic, options.queue)
    console.result({"changed": changed}, "Unsubscribed." if changed else "It was not subscribed.")


@commands.add("list", *PRIMITIVE)
def list_(console: Console, options: Namespace) -> None:
    """List a primitive's subscriptions."""
    console.table(primitive_of(options).topics.subscriptions(), "topic queue", "No subscriptions.")


@commands.add("publish", TOPIC, argument("body", help=BODY_HELP), *PRIMITIVE, *option_flags(PUBLISH_OPTIONS))
def publish(console: Console, options: Namespace) -> None:
    """Send a body to every subscribed queue, in any group."""
    body = bodies.decode(options.body)
    published = primitive_of(options).topics.publish(options.topic, body, **job_options(options))
    console.result(as_dict(published), f"Delivered to {counted(published.delivered, 'queue')}.")
