use super::*;

/// Keeps the window full over a link of `rate` bytes a second, and returns the time at the end.
fn stream(window: &mut CongestionWindow, mut now: Instant, rate: f64) -> Instant {
    for _ in 0..400 {
        let size = window.size(now).window;
        window.depart(1, size, now);
        assert!(!window.admits(1, now));
        now += Duration::from_secs_f64(size as f64 / rate);
        assert!(window.arrive(1, size, now));
    }
    now
}

#[test]
fn the_window_follows_the_rate_up_and_down() {
    let mut now = Instant::now();
    let mut window = CongestionWindow::paced(64 << 20, 1, now);
    for rate in [12e9, 120e6, 3e9] {
        now = stream(&mut window, now, rate);
        let delay = window.size(now).window as f64 / rate;
        assert!((delay / QUIET_DELAY.as_secs_f64() - 1.0).abs() < 0.01, "{delay} s at {rate}");
    }
}

#[test]
fn a_second_small_message_shortens_the_window_for_a_while() {
    let now = Instant::now();
    let mut window = CongestionWindow::paced(64 << 20, 1, now);
    let quiet = window.size(now).window;
    window.note_small_message(now);
    assert_eq!(window.size(now).window, quiet);
    window.note_small_message(now);
    assert_eq!(window.size(now).window, FLOOR);
    assert_eq!(window.size(now + LOW_LATENCY_PERIOD).window, quiet);
}

#[test]
fn a_second_small_message_shortens_only_the_pieces_of_a_fixed_window() {
    let now = Instant::now();
    let mut window = CongestionWindow::fixed(1 << 20, now);
    window.note_small_message(now);
    window.note_small_message(now);
    assert_eq!((window.size(now).window, window.piece(now)), (1 << 20, LOW_LATENCY_COPY));
    assert!(window.piece(now + LOW_LATENCY_PERIOD) > LOW_LATENCY_COPY);
}

#[test]
fn a_silent_peer_stops_counting_until_it_moves_again() {
    let now = Instant::now();
    let mut window = CongestionWindow::fixed(1000, now);
    window.depart(1, 1000, now);
    let later = window.next_stall().unwrap();
    window.set_aside_stalled(later);
    assert!(window.admits(1000, later));
    assert!(window.arrive(1, 400, later));
    assert_eq!(window.in_flight(), 600);
    assert!(!window.arrive(1, 601, later));
}

#[test]
fn ends_that_measure_slightly_different_rates_agree_while_bulk_flows_both_ways() {
    let pieces_in_window = [100e6, 119e6, 150e6].map(|rate| {
        let mut window = CongestionWindow::paced(64 << 20, 1, Instant::now());
        let now = stream(&mut window, Instant::now(), rate);
        window.two_way = true;
        (window.piece(now), window.size(now).window / window.piece(now))
    });
    assert_eq!(pieces_in_window, [(84 << 10, 4); 3]);
}

#[test]
fn a_silent_peers_bytes_count_for_longer_where_they_could_overflow_a_buffer() {
    for (max, can_overflow, looks) in [(200_000, false, 1), (4 << 20, true, 1), (200_000, true, 22)]
    {
        let mut now = Instant::now();
        let mut window = CongestionWindow::paced(max, 1, now);
        window.can_overflow = can_overflow;
        window.depart(1, 64_000, now);
        for _ in 0..looks {
            assert!(!window.is_stalled(1));
            now = window.next_stall().unwrap() + Duration::from_secs(1);
            window.set_aside_stalled(now);
        }
        assert!(window.is_stalled(1) && window.in_flight() == 0);
    }
}
