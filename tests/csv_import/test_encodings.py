import pytest

FOREIGN = {
    "cp1251": ["Москва", "Иван Петров", "молоко"],
    "koi8-r": ["Москва", "Иван Петров", "молоко"],
    "cp866": ["Москва", "Иван Петров", "молоко"],
    "cp1253": ["Αθήνα", "Θεσσαλονίκη", "ψωμί"],
    "iso8859-7": ["Αθήνα", "Θεσσαλονίκη", "ψωμί"],
    "cp1250": ["Plzeň", "Dvořák", "České Budějovice", "Třebíč"],
    "iso8859-2": ["Łódź", "Wrocław", "Dąbrowski", "Świnoujście"],
    "cp1254": ["Eskişehir", "Diyarbakır", "Muğla", "sipariş", "satış"],  # noqa: RUF001
    "cp1257": ["Klaipėda", "Panevėžys", "Jūratė", "Kęstutis"],
    "cp1255": ["ירושלים", "חיפה"],
    "cp1256": ["القاهرة", "الرياض"],
    "cp874": ["กรุงเทพ", "เชียงใหม่"],
    "shift_jis": ["東京", "山田太郎", "コーヒー"],
    "euc-jp": ["東京", "山田太郎", "コーヒー"],
    "gbk": ["北京", "上海市", "有限公司"],
    "big5": ["台北", "高雄市", "有限公司"],
    "cp949": ["서울", "부산광역시"],
}
WESTERN = [
    *("né", "à payer", "Noël", "cœur", "Évry", "Köln", "Straße", "Muñoz", "¿Qué?", "São Paulo"),
    *("Niccolò", "più", "Tromsø", "Næstved", "Ålesund", "Guðrún", "crème brûlée", "Conceição"),
    *("MÜLLER", "ESPAÑA", "LUNEDÌ", "D\N{RIGHT SINGLE QUOTATION MARK}Arcy"),
    *("5 €", "£5", "20 °C", "m²", "µg", "§ 4", "Acme®", "“best”", "½ cup"),
]
# As the only word beyond ASCII in a file, these fit another code page as well.
TOO_LITTLE = ("à payer", "LUNEDÌ", "£5", "20 °C", "µg", "½ cup")


def table(cells):
    return "id,name\n" + "".join(f"{number},{cell}\n" for number, cell in enumerate(cells))


@pytest.mark.parametrize("encoding", FOREIGN)
def test_other_code_page_is_read_when_it_is_named(read, encoding):
    text = table(FOREIGN[encoding])
    assert read(text.encode(encoding), encoding=encoding) == read(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("word", WESTERN)
def test_short_western_file(read, word, encoding):
    named = encoding if encoding == "cp1252" and word in TOO_LITTLE else None
    for text in (f"name,{word}", f"{word},n\nx,1\n", table([word, "Rome"] * 10)):
        assert read(text.encode(encoding), encoding=named) == read(text, encoding="utf-8")


def test_western_languages_in_one_file(read):
    text = table(WESTERN)
    assert read(text.encode("cp1252")) == read(text)


def test_utf_16_without_any_ascii(read):
    assert read("名前".encode("utf-16"))["columns"][0]["name"] == "名前"
