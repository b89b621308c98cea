//! A time as people type it.

use std::str::FromStr;

use harness_proto::{Error, Result, Span, Timestamp};
use jiff::ZonedDateTime;
use jiff::civil::{DateTime, Time};

/// `07:00` for the next such time on this machine's clock, a date with or without a time, RFC 3339, a duration, or `now`.
#[derive(Clone, Copy)]
pub struct When(pub Timestamp);

impl FromStr for When {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse(text.trim(), &ZonedDateTime::now()).map(Self).ok_or_else(|| {
            let hint = "Write it like 07:00, 2027-01-31, '2027-01-31 07:00', 2027-01-31T07:00:00Z or 8h.";
            Error::invalid(format!("{text:?} is not a time such as 07:00, a date, or a duration such as 8h"), hint)
        })
    }
}

/// The time on this machine's clock, with its date unless that is within a day.
pub fn local(time: Timestamp) -> String {
    let now = ZonedDateTime::now();
    let Ok(then) = jiff::Timestamp::from_millisecond(time.millis() as i64) else { return time.to_string() };
    let is_near = then.duration_since(now.timestamp()).abs().as_hours() < 24;
    then.to_zoned_datetime(now.time_zone().clone())
        .strftime(if is_near { "%H:%M" } else { "%Y-%m-%d %H:%M" })
        .to_string()
}

fn parse(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let stamp =
        |time: &ZonedDateTime| Timestamp::from_millis(time.timestamp().as_millisecond().try_into().unwrap_or(0));
    if let Ok(span) = if text.eq_ignore_ascii_case("now") { Ok(Span(0)) } else { text.parse() } {
        return Some(stamp(now) + span);
    }
    if let Ok(exact) = text.parse() {
        return Some(exact);
    }
    let in_zone = |civil: DateTime| civil.to_zoned_datetime(now.time_zone().clone()).ok();
    if let Ok(civil) = text.parse() {
        return Some(stamp(&in_zone(civil)?));
    }
    let time = ["%H:%M", "%H:%M:%S", "%I%p", "%I:%M%p"].iter().find_map(|form| Time::strptime(form, text).ok())?;
    let days = [now.date(), now.date().tomorrow().ok()?];
    days.iter().filter_map(|day| in_zone(day.to_datetime(time))).find(|next| next > now).map(|next| stamp(&next))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_of_day_is_the_next_one_even_across_a_change_of_the_clocks() {
        let zone = jiff::tz::TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let evening = jiff::civil::date(2027, 3, 27).at(22, 0, 0, 0).to_zoned_datetime(zone).unwrap();
        for (typed, meant) in [
            ("07:00", "2027-03-28T05:00:00Z"),
            ("7:00", "2027-03-28T05:00:00Z"),
            ("7am", "2027-03-28T05:00:00Z"),
            ("23:30", "2027-03-27T22:30:00Z"),
            ("8h", "2027-03-28T05:00:00Z"),
            ("now", "2027-03-27T21:00:00Z"),
            ("2027-04-01", "2027-03-31T22:00:00Z"),
            ("2027-04-01 09:00", "2027-04-01T07:00:00Z"),
            ("2027-04-01T09:00:00Z", "2027-04-01T09:00:00Z"),
        ] {
            assert_eq!(parse(typed, &evening), meant.parse().ok(), "{typed}");
        }
        assert_eq!(["7", "25:00", "soon", ""].map(|typed| parse(typed, &evening)), [None; 4]);
    }
}
