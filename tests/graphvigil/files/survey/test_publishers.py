"""Files in the forms that their publishers document, with invented content.

Each log holds one chain of three edges, last edge first. Each table of counts has one high area.
"""

import json
import shlex
from datetime import UTC, datetime
from pathlib import Path

import pytest

from graphvigil.files.config import load_settings
from graphvigil.files.inputs import Inputs
from graphvigil.stream.events.batch import ABSENT, EDGE
from tests.support.running import cli

START = 1_710_460_800
HOSTS = [f"10.0.0.{n}" for n in range(1, 5)]
ACCOUNTS = [str(4614219293217785425 + n) for n in range(4)]
WALLETS = [f"0x{digit * 40}" for digit in "abcd"]
IBANS = [f"DE0212030000000020205{n}" for n in range(4)]
ROLES = [f"arn:aws:iam::111122223333:role/r{n}" for n in range(4)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def chain(ids):
    return [(ids[n], ids[n + 1], START + 600 * n) for n in range(3)]


def at(time, pattern="%Y-%m-%dT%H:%M:%SZ"):
    return datetime.fromtimestamp(time, UTC).strftime(pattern)


def text(header, row, ids, footer=""):
    return ids, "\n".join([header, *(row(*edge) for edge in chain(ids)[::-1]), footer])


def records(make, ids, written=lambda items: "\n".join(map(json.dumps, items))):
    return ids, written([record for edge in chain(ids)[::-1] for record in make(*edge)])


SQL = "%Y-%m-%d %H:%M:%S"
LOGS = {
    "nfdump.csv": text(
        "ts,te,td,sa,da,sp,dp,pr,flg,ipkt,ibyt,sas,das,smk,dmk,nh,ra",
        lambda a, b, t: (
            f"{at(t, SQL)},{at(t + 1, SQL)},1.000,{a},{b},51000,443,TCP,...AP.SF,3,"
            "1500,0,0,24,24,0.0.0.0,192.168.1.1"
        ),
        HOSTS,
        "Summary\nflows,bytes,packets,avg_bps,avg_pps,avg_bpp\n3,4500,9,0,0,0\n",
    ),
    "rwcut.txt": text(
        "       sIP|       dIP|sPort|dPort|pro|   flags|                  sTime| duration|",
        lambda a, b, t: f"  {a}|  {b}|49300|  443|  6| FS PA  |{at(t, '%Y/%m/%dT%X')}.000|  0.004|",
        HOSTS,
    ),
    "vpc-flow.log": text(
        "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets bytes "
        "start end action log-status",
        lambda a, b, t: f"2 123456789010 eni-12 {a} {b} 20641 22 6 20 4249 {t} {t + 60} ACCEPT OK",
        HOSTS,
        f"2 123456789010 eni-12 - - - - - - - {START} {START + 60} - NODATA\n",
    ),
    "argus.binetflow": text(
        "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,sTos,dTos,TotPkts,SrcBytes",
        lambda a, b, t: (
            f"{at(t, '%Y/%m/%d %X')}.000000,1.02,icmp,{a},0x0303,   ->,{b},53,URP,0,,4,9"
        ),
        HOSTS,
    ),
    "AccountTransferAccount.csv": text(
        "fromId|toId|amount|createTime|orderNum|comment",
        lambda a, b, t: f"{a}|{b}|3851891.85|{t}000|{t}77|rent, and more",
        ACCOUNTS,
    ),
    "AccountRepayLoan.csv": text(
        "accountId|loanId|amount|createTime", lambda a, b, t: f"{a}|{b}|9.5|{at(t, SQL)}", ACCOUNTS
    ),
    "etherscan.csv": text(
        '"Transaction Hash","Blockno","UnixTimestamp","DateTime (UTC)","From","To",'
        '"ContractAddress","Value_IN(ETH)","CurrentValue @ $3500.1/Eth","Method"',
        lambda a, b, t: (
            f'"0x{t:064x}","19437000","{t}","{at(t, SQL)}","{a}","{b}","","1.5",'
            '"$5,250.15","Transfer"'
        ),
        WALLETS,
        f'"0x1","19437001","{START}","{at(START, SQL)}","{WALLETS[0]}","","0xe","0","$0.00",""\n',
    ),
    "umsaetze.csv": text(
        "Auftragskonto;Buchungstag;Verwendungszweck;Kontonummer/IBAN;Betrag;Waehrung",
        lambda a, b, t: f"{a};{at(t, '%d.%m.%y %H:%M')};Miete;{b};-1.200,00;EUR",
        IBANS,
    ),
    "goflow2.json": records(
        lambda a, b, t: [
            {"type": "IPFIX", "time_received_ns": (t + 9) * 10**9, "time_flow_start_ns": t * 10**9}
            | {"sampler_address": "192.168.0.1", "src_addr": a, "dst_addr": b, "src_port": 443}
            | {"dst_port": 5001, "src_mac": "00:00:5e:00:53:01", "dst_mac": "00:00:5e:00:53:02"}
        ],
        HOSTS,
    ),
    "zeek-shipped.log": records(
        lambda a, b, t: [
            {"@stream": "conn", "ts": t, "id_orig_h": a, "id_resp_h": b},
            {"@stream": "smtp", "ts": t, "id_orig_h": a, "id_resp_h": b, "from": "x", "to": "y"},
            {"@stream": "files", "ts": t, "source": "SMTP"},
        ],
        HOSTS,
    ),
    "gcp-flows.json": records(
        lambda a, b, t: [
            {"jsonPayload": {"connection": {"src_ip": a, "dest_ip": b}}, "timestamp": at(t)}
        ],
        HOSTS,
        lambda items: json.dumps(items, indent=2),
    ),
    "cloudtrail.json": records(
        lambda a, b, t: [
            {"eventTime": at(t), "eventType": "AwsApiCall", "userIdentity": {"arn": a}} | fields
            for fields in (
                {"eventName": "AssumeRole", "requestParameters": {"roleArn": b}},
                {"eventName": "ListBuckets", "requestParameters": None},
            )
        ],
        ROLES,
        lambda items: json.dumps({"Records": items}),
    ),
}


@pytest.mark.parametrize("name", LOGS)
def test_init_finds_the_ends_and_the_time_of_a_log(name):
    ids, content = LOGS[name]
    Path(name).write_text(content)
    assert shlex.split(cli("init", name).stdout)[1:] == ["replay", "graphvigil.yaml", name]
    (one,) = Inputs([name], load_settings(Path("graphvigil.yaml"))).each
    (batch,) = one.batches()
    assert (batch["fault"] == ABSENT).all()
    edges = batch[batch["op"] == EDGE]
    found = zip(edges.spelt("node"), edges.spelt("target"), edges["time"], strict=True)
    assert list(found) == chain(ids)


def test_match_takes_a_log_in_any_order():
    Path("log.json").write_text(LOGS["cloudtrail.json"][1])
    ends = "--column=source=userIdentity.arn", "--column=target=requestParameters.roleArn"
    rule = "--template=(a)-->(b)-->(c)-->(d)", "--in-order", "--within=1h", "--format=json"
    found = cli("match", "--edges=log.json", *ends, "--column=time=eventTime", *rule)
    assert json.loads(found.stdout)["match_count"] == 1


def test_ends_that_nothing_shows_are_asked_for():
    Path("log.json").write_text('{"ts": 1, "user": "ann", "bucket": "b", "region": "eu"}')
    assert "'bucket', 'region'. For" in cli("init", "log.json", code=2).stderr


def test_a_node_table_is_known_by_its_first_column():
    Path("t.csv").write_text(LOGS["AccountTransferAccount.csv"][1])
    rows = "".join(f"{account}|{START}000|false\n" for account in ACCOUNTS)
    Path("Account.csv").write_text(f"accountId|createTime|isBlocked\n{rows}")
    cli("init", "Account.csv", "t.csv")
    assert load_settings(Path("graphvigil.yaml")).graph.nodes == Path("Account.csv")


AREAS = {"01001": 90, "01003": 12, "01005": 11, "01007": 13}


def table(header, row, footer=""):
    return "\n".join([header, *(row(*area) for area in AREAS.items()), footer])


STATISTICS = {
    "wonder.txt": table(
        '"Notes"\t"County"\t"County Code"\tDeaths\tPopulation\tCrude Rate',
        lambda area, n: f'\t"County {area}, AL"\t"{area}"\t{n}\t55000\tUnreliable',
        '"---"\n"Dataset: Underlying Cause of Death"\n"Caveats:"\n"1. Data are Suppressed."\n',
    ),
    "eurostat.csv": table(
        "DATAFLOW,LAST UPDATE,freq,unit,geo,TIME_PERIOD,OBS_VALUE,OBS_FLAG",
        lambda area, n: f"ESTAT:DEMO_R_MWK3_T(1.0),17/09/24 23:00:00,W,NR,{area},2024-W05,{n},p",
    ),
    "who.csv": table(
        "Date_reported,Country_code,Country,WHO_region,New_cases",
        lambda area, n: f"2024-01-07,{area},Land {area},EURO,{n}",
    ),
    "rki.csv": table("IdLandkreis,Meldedatum,AnzahlFall", lambda area, n: f"{area},2024-01-07,{n}"),
    "jhu.csv": table(
        "FIPS,Admin2,Lat,Long_,1/22/20,1/23/20", lambda area, n: f"{area},x,32.5,-86.6,0,{n}"
    ),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_init_finds_the_place_and_the_count_of_a_table(name):
    Path(name).write_text(STATISTICS[name])
    Path("edges.csv").write_text("source,target\n01001,01003\n01003,01005\n01005,01007\n")
    command = shlex.split(cli("init", "edges.csv", name).stdout)[1:]
    best = json.loads(cli(*command, "--format=json", "--replicates=0").stdout)["clusters"][0]
    assert (best["nodes"], best["observed"], best["expected"]) == (["01001"], 90, 31.5)


@pytest.mark.parametrize(
    "content",
    ["Date,Memo,Debit,Credit\n2024-01-05,rent,9.50,0.00\n", "regionId,causeId,deaths\n1,2,30\n"],
)
def test_amounts_and_the_keys_of_counts_are_not_taken_for_ends(content):
    Path("t.csv").write_text(content)
    assert "guessed --column source" not in cli("init", "t.csv", code=2).stderr


def test_a_transaction_with_an_id_is_no_node():
    rows = (f"t{n},{a},{b},{at(t)}\n" for n, (a, b, t) in enumerate(chain(ACCOUNTS)))
    Path("t.csv").write_text("id,sender,receiver,created\n" + "".join(rows))
    said = cli("init", "t.csv").stderr
    assert "source=sender --column target=receiver --column time=created" in said
