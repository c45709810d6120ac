def test_hints_name_the_command_of_a_django_project(shop):
    shop.script("one_bill")
    assert "manage.py jobkeel work" in shop.manage("jobkeel", "status")
    assert "manage.py jobkeel work" in shop.manage("jobkeel", "doctor", status=1)
