//! A real terminal: a tmux server of the test's own.

use crate::support::*;

pub struct Terminal<'a> {
    host: &'a Host,
    tmux: String,
}

impl<'a> Terminal<'a> {
    /// The screen stays after the line has ended, and then ends with `$`.
    pub fn running(host: &'a Host, (columns, rows): (u16, u16), line: &str) -> Self {
        let name = format!("terminal-{}", fastrand::u32(..));
        host.write(&format!("{name}.sh"), &format!("#!/bin/bash\n{line}\nprintf '$'\nexec sleep 120\n"));
        let terminal = Self { host, tmux: format!("LANG=C.UTF-8 tmux -u -f /dev/null -S {name}") };
        terminal.tmux(&format!("new-session -d -x {columns} -y {rows} ./{name}.sh"));
        terminal
    }

    /// Waits until the screen has these words. A line that the terminal had to wrap comes as one.
    #[track_caller]
    pub fn shows(&self, words: &str) -> String {
        wait_for(&format!("the terminal to show {words:?}"), || {
            let screen = self.tmux("capture-pane -p -J -S -");
            let screen: String = screen.lines().map(|line| line.trim_end().to_owned() + "\n").collect();
            screen.contains(words).then_some(screen)
        })
    }

    pub fn is_styled(&self) -> bool {
        self.tmux("capture-pane -p -e").contains('\x1b')
    }

    #[track_caller]
    pub fn tmux(&self, command: &str) -> String {
        self.host.run(&format!("{} {command}", self.tmux)).ok().to_owned()
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let screen = self.host.run(&format!("{} capture-pane -p ';' kill-server", self.tmux));
        println!("{}", screen.stdout.trim_end());
    }
}
