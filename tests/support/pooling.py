"""JOBKEEL_TEST_POOLED=1 puts a PgBouncer between each test and the shared PostgreSQL."""

import os

import pytest

IS_POOLED = os.environ.get("JOBKEEL_TEST_POOLED") == "1"

# What a test may need, though no transaction pooler with two connections can give it
LEFT_OUT = {
    "more open transactions": (
        "test_a_commit_in_the_middle_of_a_sweep_keeps_its_order",
        "test_a_key_that_stays_locked_is_left_to_a_worker",
        "test_rivals_for_a_key_that_an_open_transaction_holds",
        "test_tasks_never_join_each_others_transactions",
        "test_threads_and_tasks_never_join_each_others_transactions",
        "test_threads_never_join_each_others_transactions",
        "test_transactions_that_want_each_others_keys_both_commit",
    ),
    "notifications": (
        "test_a_listener_hears_of_new_work_and_is_otherwise_quiet",
        "test_no_notify_is_part_of_the_callers_commit",
        "test_polling_alone_or_hints_alone_find_new_jobs[postgres-hints]",
    ),
    "a server session of its own": (
        "test_a_job_gets_no_connection_that_the_server_has_dropped",
        "test_an_async_enqueue_leaves_the_loop_free_and_can_be_cancelled",
        "test_doctor_names_the_session_of_a_long_transaction",
        "test_models_arrive_fresh_on_connections_that_work",
    ),
    "a second database": ("test_djangos_tests_are_isolated_and_reach_no_real_store",),
}


def skip_what_cannot_be_pooled(items):
    for item in items:
        for need, names in LEFT_OUT.items():
            if "postgres" in item.name and {item.name, item.originalname} & set(names):
                item.add_marker(pytest.mark.skip(f"behind the pooler, and it needs {need}"))


def stop_preparing_statements():
    """As an application must for its own engines, if its pooler does not track them."""
    from uuid import uuid4

    from sqlalchemy import Engine, event

    @event.listens_for(Engine, "do_connect")
    def adjust(dialect, record, arguments, options):
        if dialect.driver == "psycopg":
            options["prepare_threshold"] = None
        if dialect.driver == "asyncpg":
            options["statement_cache_size"] = options["prepared_statement_cache_size"] = 0
            options["prepared_statement_name_func"] = lambda: f"once_{uuid4().hex}"
