//! Draws an `ExecutionList` on the terminal, over the previous frame.

use std::io::{self, Write};

use console::Term;

use super::execution_list::ExecutionList;

const ERASE_TO_END_OF_SCREEN: &str = "\x1b[J";

pub struct Screen {
    terminal: Term,
    /// How many lines of the previous frame the next frame replaces.
    live_line_count: usize,
}

impl Screen {
    pub fn new() -> Self {
        Self {
            terminal: Term::stdout(),
            live_line_count: 0,
        }
    }

    /// Prints the lines that have become final, and redraws the live lines below them.
    pub fn draw_frame(&mut self, list: &mut ExecutionList) -> io::Result<()> {
        let (rows, _) = self.terminal.size();
        let live_lines = list.live_lines(usize::from(rows).saturating_sub(2));
        self.draw(list.take_final_lines(), live_lines)
    }

    /// Prints all remaining final lines, and erases the live lines.
    pub fn draw_last_frame(&mut self, list: &mut ExecutionList) -> io::Result<()> {
        list.release_all_warnings();
        self.draw(list.take_final_lines(), Vec::new())
    }

    /// Prints the final lines so far, and erases the live lines, so that other text can follow.
    pub fn make_room(&mut self, list: &mut ExecutionList) -> io::Result<()> {
        self.draw(list.take_final_lines(), Vec::new())
    }

    /// Writes the whole frame at once, so that it does not flicker.
    fn draw(&mut self, final_lines: Vec<String>, live_lines: Vec<String>) -> io::Result<()> {
        let mut frame = String::from("\r");
        if self.live_line_count > 0 {
            let cursor_up = format!("\x1b[{}A", self.live_line_count);
            frame += &cursor_up;
        }
        frame += ERASE_TO_END_OF_SCREEN;
        for line in final_lines {
            frame += &line;
            frame.push('\n');
        }
        // A live line must not wrap, or the next frame would move up by too few lines.
        let (_, columns) = self.terminal.size();
        let max_width = usize::from(columns).saturating_sub(1).max(1);
        for line in &live_lines {
            frame += &console::truncate_str(line, max_width, "…");
            frame.push('\n');
        }
        self.live_line_count = live_lines.len();
        self.terminal.write_all(frame.as_bytes())
    }
}
