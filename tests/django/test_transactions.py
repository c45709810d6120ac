"""Jobs that commit with Django's transactions, and models and connections in jobs."""

import signal

import pytest

PLACES = ["sqlite", "postgres", "postgres+redis", "mysql", "mysql+sqlite"]


@pytest.mark.parametrize("shop", PLACES, indirect=True)
def test_a_job_exists_exactly_when_its_row_does(shop):
    shop.script(
        """
        from contextlib import suppress

        def sell(n):
            Sale.objects.create(pk=n)
            return bill.enqueue(n)

        sell(1)
        assert billed() == [1]
        with suppress(KeyError), transaction.atomic():
            sell(2)
            raise KeyError
        with transaction.atomic():
            sell(3)
            with suppress(KeyError), transaction.atomic():
                sell(4)
                raise KeyError
            with transaction.atomic():
                sell(5)
            for _ in range(2):
                read.enqueue(Sale.objects.get(pk=1))
            Sale.objects.create(pk=6)
            transaction.on_commit(lambda: bill.enqueue(6))
            assert billed() == [1]
        assert billed() == [1, 3, 5, 6]
        assert len(app.jobs(name=read.name, state="ready")) == 1

        transaction.set_autocommit(False)
        sell(7)
        transaction.rollback()
        transaction.set_autocommit(True)

        with transaction.atomic():
            transaction.on_commit(lambda: os.kill(os.getpid(), signal.SIGKILL))
            sell(8)
        """,
        status=-signal.SIGKILL,
    )
    assert shop.worker("--stop-when-empty").wait(60) == 0
    rows = shop.site.sql(f"SELECT id FROM {shop.site.store.prefix}_sale ORDER BY id")
    assert sorted(mark["n"] for mark in shop.marks("bill")) == [1, 3, 5, 6, 8]
    assert [n for (n,) in rows] == [1, 3, 5, 6, 8]


@pytest.mark.parametrize("shop", ["postgres", "postgres+sqlite"], indirect=True)
def test_threads_and_tasks_never_join_each_others_transactions(shop):
    shop.script(
        """
        from concurrent.futures import ThreadPoolExecutor
        from contextlib import nullcontext
        from asgiref.sync import async_to_sync

        together = threading.Barrier(6)

        def request(n):
            with transaction.atomic() if n % 3 else nullcontext():
                together.wait()
                (bill.enqueue if n % 6 < 3 else async_to_sync(bill.aenqueue))(n)
                together.wait()
                if n % 3 == 2:
                    transaction.set_rollback(True)

        with ThreadPoolExecutor(6) as pool:
            list(pool.map(request, range(6)))
        assert billed() == [0, 1, 3, 4], billed()

        async def requests():
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(6))
            tasks = [asyncio.to_thread(request, n) for n in range(6, 12)]
            await asyncio.gather(*tasks, bill.aenqueue(20))

        asyncio.run(requests())
        assert billed() == [0, 1, 3, 4, 6, 7, 9, 10, 20], billed()
        """
    )


def test_a_second_database_has_its_own_outbox(shop):
    shop.add("settings.py", "DATABASES['other'] = {**DATABASES['default'], 'NAME': 'other.db'}\n")
    shop.script(
        """
        import pytest

        call_command("migrate", database="other", run_syncdb=True, verbosity=0)
        with transaction.atomic(using="other"):
            with pytest.raises(InvalidArguments, match="from the database 'other'"):
                read.enqueue(Sale.objects.using("other").create())
            transaction.on_commit(lambda: os._exit(0), using="other")
            bill.enqueue(1)
            with transaction.atomic():
                with pytest.raises(ConfigurationError, match="tx="):
                    bill.enqueue(2)
                bill.bind(3).enqueue(tx=connection)
                transaction.set_rollback(True)
        """
    )
    assert shop.worker("--stop-when-empty").wait(60) == 0
    assert [mark["n"] for mark in shop.marks("bill")] == [1]


@pytest.mark.parametrize("shop", ["postgres"], indirect=True)
def test_models_arrive_fresh_on_connections_that_work(shop):
    shop.script("")
    shop.worker()
    shop.script(
        """
        import pytest

        with pytest.raises(InvalidArguments, match="'sale' is a Sale that is not saved"):
            read.enqueue(Sale(pk=1))
        with transaction.atomic():
            sales = [Sale.objects.create(note=note) for note in "abc"]
            fresh, lost = read.enqueue(sales[0]), read.enqueue(sales[2])
            listed = notes.enqueue(sales[1::-1], Line.objects.create(number=7))
            skipped = notes.enqueue(Sale.objects.all())
            Sale.objects.filter(note="a").update(note="new")
            sales[2].delete()
        assert fresh.result(60) == "new"
        assert fresh.info().args == {"sale": 1}
        assert listed.result(60) == ["b", "new", "7"]
        for handle, ending in ((lost, "failed"), (skipped, "skipped")):
            with pytest.raises(JobFailed, match=f"{ending}: .*Sale 3 does not exist"):
                handle.result(60)

        first = backend_pid.enqueue().result(60)
        connection.cursor().execute("SELECT pg_terminate_backend(%s, 10000)", [first])
        second = backend_pid.enqueue()
        assert second.result(60) != first
        assert len(second.info().attempts) == 1
        """
    )
